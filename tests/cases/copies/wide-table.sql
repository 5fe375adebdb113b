-- The row fits the source's limit in two bytes a character, but would not in four.
CREATE TABLE letters (id INT PRIMARY KEY, line0 VARCHAR(1000), line1 VARCHAR(1000), line2 VARCHAR(1000), line3 VARCHAR(1000), line4 VARCHAR(1000), line5 VARCHAR(1000), line6 VARCHAR(1000), line7 VARCHAR(1000), line8 VARCHAR(1000), line9 VARCHAR(1000), line10 VARCHAR(1000), line11 VARCHAR(1000), line12 VARCHAR(1000), line13 VARCHAR(1000), line14 VARCHAR(1000), line15 VARCHAR(1000), line16 VARCHAR(1000), line17 VARCHAR(1000), line18 VARCHAR(1000), line19 VARCHAR(1000)) CHARACTER SET gbk
INSERT INTO letters (id, line0, line19) VALUES (1, REPEAT('信', 1000), '完')
-- run
UPDATE letters SET line7 = line0
