-- A partial image may lack a generated column whose value changed.
CREATE TABLE minimal (id INT PRIMARY KEY, side INT, area INT AS (side * side) VIRTUAL, edge INT AS (side * 4) STORED, shown TEXT AS (CONCAT(side, ' m')) VIRTUAL)
CREATE TABLE noblob LIKE minimal
INSERT INTO minimal (id, side) VALUES (1,2),(2,3)
INSERT INTO noblob (id, side) VALUES (1,2),(2,3)
-- run
-- in place
SET binlog_row_image = MINIMAL
UPDATE minimal SET side = 10 WHERE id = 1
INSERT INTO minimal (id, side) VALUES (3,6)
SET binlog_row_image = NOBLOB
UPDATE noblob SET side = 10 WHERE id = 1
INSERT INTO noblob (id, side) VALUES (3,6)
