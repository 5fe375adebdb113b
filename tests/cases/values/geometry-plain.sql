-- Geometries on servers whose columns cannot fix a reference system. MariaDB gives them a character set in the table map.
CREATE TABLE t (id INT PRIMARY KEY, p POINT, l LINESTRING, s VARCHAR(4) CHARACTER SET latin1, m MULTIPOLYGON, c GEOMETRYCOLLECTION, u VARCHAR(4));
INSERT INTO t VALUES (1,ST_GeomFromText('POINT(12.5 41.25)',3857),ST_GeomFromText('LINESTRING(0 0,1 1,2 -3.5)'),'é',ST_GeomFromText('MULTIPOLYGON(((0 0,0 2,2 2,0 0)))'),ST_GeomFromText('GEOMETRYCOLLECTION(POINT(1 1),LINESTRING(0 0,1 1))'),'é'),(2,NULL,NULL,'',NULL,NULL,'');
UPDATE t SET p=ST_GeomFromText('POINT(0 0)');
