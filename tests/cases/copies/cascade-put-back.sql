-- A parent that is replaced, or deleted and put back, has lost its children. What is rolled back has not.
CREATE TABLE carts (id INT PRIMARY KEY, v INT)
CREATE TABLE goods (id INT PRIMARY KEY, cart INT, FOREIGN KEY (cart) REFERENCES carts (id) ON DELETE CASCADE)
INSERT INTO carts VALUES (1,0),(2,0),(3,0),(4,0),(5,0),(6,0),(7,0)
INSERT INTO goods SELECT id * 10, id FROM carts
-- run
-- in place
-- no snapshot
REPLACE INTO carts VALUES (1,1),(2,0)
INSERT INTO carts VALUES (3,1) ON DUPLICATE KEY UPDATE v = 1
BEGIN
INSERT INTO goods VALUES (41,4)
DELETE FROM carts WHERE id = 4
INSERT INTO carts VALUES (4,0)
INSERT INTO goods VALUES (42,4)
SAVEPOINT s
DELETE FROM carts WHERE id = 5
ROLLBACK TO s
COMMIT
XA START '{db}'
DELETE FROM carts WHERE id = 6
XA END '{db}'
XA PREPARE '{db}'
XA ROLLBACK '{db}'
XA START '{db}'
DELETE FROM carts WHERE id = 7
XA END '{db}'
XA PREPARE '{db}'
XA COMMIT '{db}'
