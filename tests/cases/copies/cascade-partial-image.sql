-- A minimal image lacks the unique key to which the children refer.
CREATE TABLE users (id INT PRIMARY KEY, badge INT UNIQUE)
CREATE TABLE doors (id INT PRIMARY KEY, badge INT, FOREIGN KEY (badge) REFERENCES users (badge) ON DELETE CASCADE ON UPDATE CASCADE)
INSERT INTO users VALUES (1,10),(2,20),(3,30)
INSERT INTO doors SELECT * FROM users
-- run
-- in place
SET binlog_row_image = MINIMAL
DELETE FROM users WHERE id = 1
-- run
UPDATE users SET badge = 21 WHERE id = 2
