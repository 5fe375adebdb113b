-- With foreign_key_checks=0 nothing cascades, even inside a transaction in which other statements do.
CREATE TABLE carts (id INT PRIMARY KEY)
CREATE TABLE goods (id INT PRIMARY KEY, cart INT, FOREIGN KEY (cart) REFERENCES carts (id) ON DELETE CASCADE ON UPDATE CASCADE)
INSERT INTO carts VALUES (1),(2),(3),(4)
INSERT INTO goods SELECT id * 10, id FROM carts
-- run
-- in place
-- no snapshot
BEGIN
SET foreign_key_checks = 0
DELETE FROM carts WHERE id = 1
UPDATE carts SET id = 9 WHERE id = 2
SET foreign_key_checks = 1
DELETE FROM carts WHERE id = 3
COMMIT
-- run
-- A parent takes over the orphans of its new key.
UPDATE carts SET id = 1 WHERE id = 4
DELETE FROM carts WHERE id = 1
