-- The replicas never get the shadow tables, and the user's view stays with the table's name.
-- shadows: _guests_gho _guests_ghc _guests_del
CREATE TABLE guests (id INT PRIMARY KEY, nights INT, room INT)
INSERT INTO guests VALUES (1,2,101),(2,9,102)
-- run
-- copy: CREATE VIEW {long_stays} AS SELECT id FROM {guests} WHERE nights > 5
CREATE TABLE _guests_ghc (id SERIAL, hint VARCHAR(64), value VARCHAR(4096))
CREATE TABLE _guests_gho LIKE guests
ALTER TABLE _guests_gho DROP room, ADD rate DECIMAL(6,2) NOT NULL DEFAULT 80
INSERT INTO _guests_ghc (hint, value) VALUES ('state','GhostTableMigrated')
INSERT IGNORE INTO _guests_gho (id, nights) SELECT id, nights FROM guests
-- run
UPDATE guests SET nights = 6 WHERE id = 1
UPDATE _guests_gho SET nights = 6 WHERE id = 1
CREATE TABLE _guests_del (id INT PRIMARY KEY)
DROP TABLE _guests_del
RENAME TABLE guests TO _guests_del, _guests_gho TO guests
DROP TABLE _guests_ghc
INSERT INTO guests VALUES (3,7,95)
-- run
-- expect: SELECT id FROM {long_stays} ORDER BY id => 1 2 3
