-- These keys do not compress, and are longer than an entry of a PostgreSQL b-tree may be.
CREATE TABLE digests (digest VARBINARY(3000) PRIMARY KEY, seen INT)
CREATE TABLE pages (address MEDIUMTEXT, seen INT, PRIMARY KEY (address(100)))
INSERT INTO pages VALUES ('short',0)
-- run
SET @noise = CONCAT(RANDOM_BYTES(1000), RANDOM_BYTES(1000), RANDOM_BYTES(1000))
INSERT INTO digests VALUES (@noise,0),(REVERSE(@noise),0)
INSERT INTO pages SELECT HEX(digest), 0 FROM digests
-- run
UPDATE pages SET seen = 1
DELETE FROM digests WHERE digest = @noise
