// Packs and hashes buffers in workers, in the thread pool and in a child process.
const assert = require('assert');
const { execFileSync } = require('child_process');
const { createHash } = require('crypto');
const { once } = require('events');
const { promisify } = require('util');
const { Worker, isMainThread, parentPort, workerData } = require('worker_threads');
const zlib = require('zlib');

async function digest(seed) {
  const hash = createHash('sha256');
  for (let round = 0; round < 20; round++) {
    const rows = Array.from({ length: 5000 }, (_, i) => ({ i, text: 'ab'.repeat((i * seed + round) % 90) }));
    const packed = await promisify(zlib.gzip)(JSON.stringify(rows));
    hash.update(await promisify(zlib.gunzip)(packed));
  }
  return hash.digest('hex');
}

async function main() {
  const seeds = [1, 2, 3];
  const replies = seeds.map((seed) => once(new Worker(__filename, { workerData: seed }), 'message'));
  const digests = await Promise.all(seeds.map(digest));
  assert.deepStrictEqual((await Promise.all(replies)).flat(), digests);
  console.log(execFileSync('sort', { input: digests.join('\n') }).toString());
  assert.throws(() => new ArrayBuffer(2 ** 52), RangeError);
}

if (isMainThread) main();
else digest(workerData).then((result) => parentPort.postMessage(result));
