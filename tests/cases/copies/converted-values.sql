-- Values change with their type, and the user's view and index stay.
CREATE TABLE rates (id INT PRIMARY KEY, rate DECIMAL(8,4), since DATETIME(3), name VARCHAR(9), share DOUBLE)
INSERT INTO rates VALUES (1,0.4449,'2030-01-31 10:20:30.400','abcdefgh',0.1),(2,7.5551,NULL,'ab',2.5)
-- run
-- in place
-- copy: CREATE VIEW {high} AS SELECT id, rate FROM {rates} WHERE id > 1
-- copy: CREATE INDEX rates_by_rate ON {rates} (rate)
SET sql_mode = ''
ALTER TABLE rates MODIFY rate DECIMAL(8,2), MODIFY since DATE, MODIFY name CHAR(3), MODIFY share FLOAT
INSERT INTO rates VALUES (3,1,'2031-01-01','new',1)
-- run
-- expect: SELECT rate FROM {high} ORDER BY id => 7.56 1.00
-- copy in sqlite: DROP INDEX rates_by_rate
-- expect in postgresql: SELECT COUNT(*) FROM pg_indexes WHERE indexname = 'rates_by_rate' => 1
-- expect in mysql: SELECT COUNT(*) FROM {rates} FORCE INDEX (rates_by_rate) => 3
