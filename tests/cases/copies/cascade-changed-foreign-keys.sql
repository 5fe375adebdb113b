-- Each delete follows the foreign keys of its own moment.
CREATE TABLE p (id INT PRIMARY KEY)
CREATE TABLE c (id INT PRIMARY KEY, p INT)
INSERT INTO p VALUES (1),(2),(3),(4),(5),(6),(7)
INSERT INTO c SELECT id, id FROM p
-- run
-- in place
-- no snapshot
ALTER TABLE c ADD FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE
DELETE FROM p WHERE id = 1
ALTER TABLE c DROP FOREIGN KEY c_ibfk_1
DELETE FROM p WHERE id = 2
SET foreign_key_checks = 0
ALTER TABLE c ADD CONSTRAINT named FOREIGN KEY (p) REFERENCES p (id) ON DELETE SET NULL
SET foreign_key_checks = 1
DELETE FROM p WHERE id = 3
ALTER TABLE p CHANGE id number INT NOT NULL
ALTER TABLE c CHANGE p parent INT
DELETE FROM p WHERE number = 4
-- run
SET foreign_key_checks = 0
DROP TABLE p
CREATE TABLE p (note INT, number INT PRIMARY KEY)
SET foreign_key_checks = 1
INSERT INTO p VALUES (6,5),(5,6)
DELETE FROM p WHERE number = 5
DROP TABLE c
CREATE TABLE c (id INT PRIMARY KEY, parent INT)
INSERT INTO c VALUES (6,6)
DELETE FROM p
