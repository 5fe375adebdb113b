-- These types have one spelling for each value, so a replica finds the same children as the source.
CREATE TABLE p (b BINARY(3), n DECIMAL(7,2), d DATE, u BIGINT UNSIGNED, PRIMARY KEY (b, n, d, u))
CREATE TABLE c (id INT PRIMARY KEY, b BINARY(3), n DECIMAL(7,2), d DATE, u BIGINT UNSIGNED, FOREIGN KEY (b, n, d, u) REFERENCES p (b, n, d, u) ON DELETE CASCADE ON UPDATE CASCADE)
INSERT INTO p VALUES ('a',1.5,'2030-01-01',18446744073709551615),('a',1.5,'2030-01-01',18446744073709551614),('A',0,'2030-01-02',1)
INSERT INTO c SELECT u % 10, p.* FROM p
-- run
-- in place
-- no snapshot
DELETE FROM p WHERE u = 18446744073709551615
UPDATE p SET b = x'00FF', n = -2, d = '2031-02-03' WHERE u = 1
