-- A statement changes parents and children itself, so the binlog has some of the children's rows.
CREATE TABLE p (id INT PRIMARY KEY)
CREATE TABLE c (id INT PRIMARY KEY, p INT, v INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE ON UPDATE CASCADE)
CREATE TABLE keyless (p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE ON UPDATE CASCADE)
CREATE TABLE holds (p INT PRIMARY KEY, FOREIGN KEY (p) REFERENCES p (id))
INSERT INTO p VALUES (1),(2),(3),(4),(5),(6)
INSERT INTO c SELECT id, id, 0 FROM p
INSERT INTO keyless SELECT p.id FROM p, c WHERE c.id < 3
INSERT INTO holds VALUES (5)
-- run
-- in place
-- no snapshot
DELETE c, p FROM c STRAIGHT_JOIN p ON c.p = p.id WHERE p.id = 1
DELETE p, c FROM p STRAIGHT_JOIN c ON c.p = p.id WHERE p.id = 2
UPDATE c STRAIGHT_JOIN p ON c.p = p.id SET c.v = 1, p.id = 30 WHERE p.id = 3
DELETE IGNORE FROM p WHERE id BETWEEN 4 AND 6
