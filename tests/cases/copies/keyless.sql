-- Equal rows are counted, also through a migration that rewrites them.
CREATE TABLE readings (sensor CHAR(3), level DECIMAL(5,2))
INSERT INTO readings VALUES ('one',1.26),('one',1.26),('one',1.26),('one',1.31),(NULL,NULL),(NULL,NULL)
-- run
-- in place
DELETE FROM readings WHERE sensor IS NULL LIMIT 1
UPDATE readings SET sensor = 'two' WHERE level = 1.26 LIMIT 1
-- run
ALTER TABLE readings MODIFY level DECIMAL(5,1), ADD unit CHAR(2) NOT NULL DEFAULT 'mm'
DELETE FROM readings WHERE sensor = 'one' LIMIT 2
INSERT INTO readings (sensor, level) VALUES ('two',1.3)
