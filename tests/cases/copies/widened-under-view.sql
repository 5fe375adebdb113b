-- Columns and the key grow under two levels of the user's views.
CREATE TABLE invoices (id SMALLINT PRIMARY KEY, net DECIMAL(6,2), items INT, payer VARCHAR(4))
INSERT INTO invoices VALUES (1,99.95,2,'Ann')
-- run
-- in place
-- copy: CREATE VIEW {billed} AS SELECT id, net, items, payer FROM {invoices}
-- copy: CREATE VIEW {largest} AS SELECT MAX(items) AS items FROM {billed}
ALTER TABLE invoices MODIFY id BIGINT, MODIFY net DECIMAL(16,2), MODIFY items BIGINT UNSIGNED, MODIFY payer VARCHAR(40)
INSERT INTO invoices VALUES (7000000000,10000000000.05,9000000000,'Bartholomew')
-- run
-- expect: SELECT id, net, payer FROM {billed} ORDER BY id => 1 99.95 Ann 7000000000 10000000000.05 Bartholomew
-- expect: SELECT items FROM {largest} => 9000000000
