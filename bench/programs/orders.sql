-- Fills, indexes, joins and updates two tables in memory.
CREATE TABLE customers(id INTEGER PRIMARY KEY, name TEXT);
CREATE TABLE orders(id INTEGER PRIMARY KEY, customer INTEGER, note TEXT);
INSERT INTO customers SELECT value, 'customer ' || hex(value * 7919) FROM generate_series(1, 20000);
INSERT INTO orders
  SELECT value, 1 + value * 31 % 20000, printf('%.*c%d', value % 200, 'x', value)
  FROM generate_series(1, 150000);
CREATE INDEX by_customer ON orders(customer, note);
SELECT count(*), sum(length(notes)) FROM (
  SELECT name, group_concat(upper(note)) AS notes
  FROM customers JOIN orders ON customer = customers.id GROUP BY name);
UPDATE orders SET note = replace(note, 'xx', 'y') WHERE id % 3 = 0;
DELETE FROM orders WHERE id % 5 = 0;
SELECT count(DISTINCT note) FROM orders;
