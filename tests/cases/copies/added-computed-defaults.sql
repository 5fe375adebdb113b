-- The replicas need these rows again, and the file does not.
CREATE TABLE jobs (id INT PRIMARY KEY, n INT)
CREATE TABLE lines_read (line VARCHAR(9))
INSERT INTO jobs VALUES (1,10),(2,20)
INSERT INTO lines_read VALUES ('a'),('a'),('b')
-- run
-- in place
ALTER TABLE jobs ADD queued DATETIME(6) DEFAULT CURRENT_TIMESTAMP(6), ADD next INT DEFAULT (n + 1)
ALTER TABLE lines_read ADD number INT AUTO_INCREMENT PRIMARY KEY
-- run
ALTER TABLE jobs ADD half INT AS (n DIV 2) VIRTUAL
ALTER TABLE jobs ADD document JSON NOT NULL DEFAULT ('[1]')
