-- The replicas join a stream whose snapshot and first changes are long delivered.
CREATE TABLE towns (id INT PRIMARY KEY, name VARCHAR(9))
CREATE TABLE sightings (bird VARCHAR(9))
INSERT INTO towns VALUES (1,'Ely'),(2,'Rye')
INSERT INTO sightings VALUES ('wren'),('wren')
-- run without replicas
-- in place
UPDATE towns SET name = 'Wye' WHERE id = 2
INSERT INTO sightings VALUES ('owl')
