-- Types of no width, labels that look like something else, rounded floats, and what a NOT NULL column holds by default.
SET sql_mode='';
CREATE TABLE t (id SERIAL, a BINARY(0), b VARCHAR(0), c ENUM('','1','0 ',' x','a\\b'), d SET('2','1','\n'), e FLOAT(7,3) UNSIGNED ZEROFILL, f DOUBLE(10,2), g REAL, h DECIMAL(6,2) ZEROFILL, i CHAR(3) CHARACTER SET binary, j NATIONAL CHAR(3), k TEXT(70) CHARACTER SET utf8mb4, l BLOB(300), m ENUM('a','b') CHARACTER SET binary, n BIT, o LONG VARCHAR);
INSERT INTO t VALUES (1,'','',1,7,1.2345,-0.001,-0e0,1.5,'a','é','k','l','b',1,'o'),(2,NULL,NULL,3,1,0,1e7,1e23,0,'','','','','a',0,''),(3,'','',4,4,9999.9999,0,5e-324,0,'   ','   ','','',0,0,''),(4,'','',5,0,0,0,0,0,'','','','',1,0,'');
CREATE TABLE unasked (id INT PRIMARY KEY, a ENUM('x','y') NOT NULL, b TEXT NOT NULL, c DATETIME(2) NOT NULL, d YEAR NOT NULL, e BINARY(2) NOT NULL, f DECIMAL(3,1) NOT NULL, g TIME(3) NOT NULL);
INSERT INTO unasked (id) VALUES (1);
CREATE TABLE myisam (id INT PRIMARY KEY, a BIT(3), b CHAR(3), c VARCHAR(3), d BIT(13) NOT NULL) ENGINE=MyISAM;
INSERT INTO myisam VALUES (1,5,'a ','b ',4097),(2,NULL,NULL,NULL,0);
UPDATE myisam SET a=2;
