-- Columns are added, renamed, swapped and converted, and one comes back without its old values.
CREATE TABLE parcels (id INT PRIMARY KEY, width SMALLINT, height SMALLINT, label CHAR(4), zone INT)
INSERT INTO parcels VALUES (1,3,4,'07',9),(2,5,NULL,'12',8)
-- run
-- in place
ALTER TABLE parcels CHANGE width height INT, CHANGE height width INT, DROP zone, ADD sender TEXT FIRST
INSERT INTO parcels VALUES ('Ann',3,70000,1,'5')
-- run
ALTER TABLE parcels ADD zone INT, MODIFY label INT
UPDATE parcels SET zone = label WHERE id = 2
