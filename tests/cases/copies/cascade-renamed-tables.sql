-- A foreign key follows its tables through renames, and an unnamed one is renamed with its table.
CREATE TABLE p (id INT PRIMARY KEY)
CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE)
INSERT INTO p VALUES (1),(2),(3),(4)
INSERT INTO c SELECT id, id FROM p
-- run
RENAME TABLE p TO mothers, c TO daughters
CREATE TABLE p (id INT PRIMARY KEY)
INSERT INTO p VALUES (3)
DELETE FROM mothers WHERE id = 1
-- run
-- in place
-- no snapshot
DELETE FROM mothers WHERE id = 2
DELETE FROM p
ALTER TABLE daughters DROP FOREIGN KEY daughters_ibfk_1
DELETE FROM mothers WHERE id = 4
