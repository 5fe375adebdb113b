-- An update moves the primary keys of children and grandchildren. Later changes find the rows under their new keys.
CREATE TABLE halls (site INT, hall INT, name VARCHAR(9), PRIMARY KEY (site, hall))
CREATE TABLE racks (site INT, hall INT, rack INT, watts INT, PRIMARY KEY (site, hall, rack), FOREIGN KEY (site, hall) REFERENCES halls (site, hall) ON UPDATE CASCADE ON DELETE CASCADE)
CREATE TABLE hosts (id INT PRIMARY KEY, r INT, h INT, s INT, FOREIGN KEY (s, h, r) REFERENCES racks (site, hall, rack) ON UPDATE CASCADE ON DELETE SET NULL)
INSERT INTO halls VALUES (1,1,'a'),(1,2,'b'),(2,1,'c')
INSERT INTO racks VALUES (1,1,1,0),(1,1,2,0),(1,2,1,0),(2,1,1,0)
INSERT INTO hosts VALUES (1,1,1,1),(2,2,1,1),(3,1,2,1),(4,1,1,2),(5,NULL,1,1)
-- run
-- in place
-- no snapshot
UPDATE halls SET hall = hall + 1 WHERE site = 1 ORDER BY hall DESC
UPDATE racks SET watts = 5 WHERE site = 1 AND hall = 2
UPDATE halls SET name = 'z'
-- run
UPDATE halls SET site = 7 WHERE hall = 2
DELETE FROM halls WHERE hall = 3
