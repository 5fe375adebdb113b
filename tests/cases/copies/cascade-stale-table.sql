-- A cascade passes through a table that waits for its repair, and whose rows in the replicas are out of date.
CREATE TABLE p (id INT PRIMARY KEY)
CREATE TABLE c (id INT PRIMARY KEY, p DECIMAL(3,1))
CREATE TABLE g (id INT PRIMARY KEY, c INT, FOREIGN KEY (c) REFERENCES c (id) ON DELETE CASCADE)
INSERT INTO p VALUES (1),(2)
INSERT INTO c VALUES (1,0.9),(2,2.1)
INSERT INTO g VALUES (1,1),(2,2)
-- run
-- in place
ALTER TABLE c MODIFY p INT
ALTER TABLE c ADD FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE
DELETE FROM p WHERE id = 1
