-- Rows are changed, moved to other keys, and written again under keys that were deleted.
CREATE TABLE stock (sku VARCHAR(8), depot INT, count INT, cost DECIMAL(7,3), PRIMARY KEY (depot, sku))
INSERT INTO stock VALUES ('bolt',1,40,0.125),('bolt',2,NULL,0.130),('größe',1,7,NULL),('nut',1,0,0)
-- run
UPDATE stock SET depot = depot + 1 WHERE sku = 'bolt' ORDER BY depot DESC
UPDATE stock SET sku = 'NUT' WHERE sku = 'nut'
DELETE FROM stock WHERE count = 7
-- run
INSERT INTO stock VALUES ('größe',1,8,1),('bolt',1,1,2)
REPLACE INTO stock VALUES ('bolt',3,NULL,NULL)
INSERT INTO stock VALUES ('nut',1,5,5) ON DUPLICATE KEY UPDATE count = count + 5
