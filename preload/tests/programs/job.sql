-- The small cache makes the sorter use its threads.
PRAGMA threads = 4;
PRAGMA cache_size = 200;
CREATE TABLE rows (id INTEGER PRIMARY KEY, kind INTEGER, body TEXT);
WITH RECURSIVE counter(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM counter WHERE i < 100000)
INSERT INTO rows SELECT i, i * 7919 % 101, printf('%d%.*c', i * 104729 % 99991, i % 200, 'x') FROM counter;
CREATE INDEX by_body ON rows (body, kind);
DELETE FROM rows WHERE id % 3 = 0;
UPDATE rows SET body = body || body WHERE kind < 20;
VACUUM;
SELECT kind, count(*), length(group_concat(body)), max(id) FROM rows GROUP BY kind;
SELECT hex(sha3_query('SELECT * FROM rows ORDER BY lower(body), id'));
PRAGMA integrity_check;
.shell echo from a child process
