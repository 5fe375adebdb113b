-- shadows: lhma_2030_01_02_03_04_05_678_carts
CREATE TABLE carts (id INT PRIMARY KEY, total DECIMAL(7,3))
INSERT INTO carts VALUES (1,1.239)
-- run
-- copy: CREATE VIEW {totals} AS SELECT total FROM {carts}
CREATE TABLE lhmn_carts LIKE carts
ALTER TABLE lhmn_carts MODIFY total DECIMAL(7,2)
INSERT IGNORE INTO lhmn_carts SELECT * FROM carts
RENAME TABLE carts TO lhma_2030_01_02_03_04_05_678_carts, lhmn_carts TO carts
-- run
-- expect: SELECT total FROM {totals} => 1.24
