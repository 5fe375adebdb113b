-- Each of these statements removes or brings rows without row events.
CREATE TABLE dropped (id INT PRIMARY KEY) PARTITION BY LIST (id) (PARTITION low VALUES IN (1,2), PARTITION high VALUES IN (3,4))
CREATE TABLE emptied LIKE dropped
CREATE TABLE reorganized LIKE dropped
INSERT INTO dropped VALUES (1),(2),(3),(4)
INSERT INTO emptied SELECT * FROM dropped
INSERT INTO reorganized SELECT * FROM dropped
-- run
-- in place
ALTER TABLE dropped DROP PARTITION low
ALTER TABLE emptied TRUNCATE PARTITION high
INSERT INTO emptied VALUES (4)
ALTER TABLE reorganized REORGANIZE PARTITION high INTO (PARTITION high VALUES IN (4,5))
