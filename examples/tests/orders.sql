-- Inserts, indexes, updates, joins and sorts: many megabytes of pages, and strings that grow.
CREATE TABLE orders(id INTEGER PRIMARY KEY, customer INTEGER, amount INTEGER, note TEXT);

WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 30000)
INSERT INTO orders
SELECT i, i * 7919 % 503, i * i % 9973, printf('%x:%.*c', i * 2654435761, 1 + i % 500, char(97 + i % 26))
FROM n;

CREATE INDEX by_customer ON orders(customer, amount);
UPDATE orders SET note = upper(note) || id WHERE amount % 7 = 0;
DELETE FROM orders WHERE amount % 5 = 0;

SELECT customer, count(*), sum(amount), length(group_concat(note)), substr(max(note), 1, 20)
FROM orders GROUP BY customer ORDER BY 3 DESC, 1 LIMIT 50;

SELECT a.id, b.id, b.note
FROM orders a JOIN orders b ON a.customer = b.customer AND a.amount = b.amount AND a.id < b.id
ORDER BY b.note, a.id LIMIT 50;

PRAGMA integrity_check;
