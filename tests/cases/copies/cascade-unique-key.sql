-- The foreign keys refer to a unique key that may be NULL. NULL matches no child.
CREATE TABLE users (id INT PRIMARY KEY, badge INT UNIQUE)
CREATE TABLE doors (id INT PRIMARY KEY, badge INT, FOREIGN KEY (badge) REFERENCES users (badge) ON DELETE CASCADE ON UPDATE CASCADE)
CREATE TABLE lockers (id INT PRIMARY KEY, badge INT, FOREIGN KEY (badge) REFERENCES users (badge) ON DELETE SET NULL ON UPDATE SET NULL)
INSERT INTO users VALUES (1,2),(2,1),(3,NULL),(4,NULL),(5,5),(6,6)
INSERT INTO doors VALUES (1,1),(2,2),(3,NULL),(5,5),(6,6)
INSERT INTO lockers SELECT * FROM doors
-- run
-- in place
-- no snapshot
DELETE FROM users WHERE id IN (1, 3)
UPDATE users SET badge = 4 WHERE id = 4
UPDATE users SET id = 20 WHERE id = 2
UPDATE users SET badge = NULL WHERE id = 5
UPDATE users SET badge = 60 WHERE id = 6
