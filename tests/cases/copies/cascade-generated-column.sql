-- A cascade changes a column from which another is generated.
CREATE TABLE p (id INT PRIMARY KEY)
CREATE TABLE c (id INT PRIMARY KEY, p INT, twice INT AS (p * 2) VIRTUAL, FOREIGN KEY (p) REFERENCES p (id) ON DELETE SET NULL ON UPDATE CASCADE)
INSERT INTO p VALUES (1),(2)
INSERT INTO c (id, p) VALUES (1,1),(2,2)
-- run
-- in place
DELETE FROM p WHERE id = 1
-- run
UPDATE p SET id = 3
