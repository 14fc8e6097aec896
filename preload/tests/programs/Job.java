// Compiled in the same process. Threads pack direct buffers, and a child process sorts the results.
import java.nio.ByteBuffer;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import java.util.zip.CRC32;
import java.util.zip.Deflater;

public class Job {
  static String digest(int seed) {
    var chance = new Random(seed);
    var sum = new CRC32();
    for (int round = 0; round < 60; round++) {
      var plain = ByteBuffer.allocateDirect(1 + chance.nextInt(100000));
      while (plain.hasRemaining()) plain.put((byte) chance.nextInt(8));
      var packed = ByteBuffer.allocateDirect(plain.capacity() + 1000);
      var deflater = new Deflater();
      deflater.setInput(plain.flip());
      deflater.finish();
      deflater.deflate(packed);
      deflater.end();
      sum.update(packed.flip());
      if (round % 20 == 0) System.gc();
    }
    return sum.getValue() + "\n";
  }

  public static void main(String[] arguments) throws Exception {
    var digests = IntStream.range(0, 6)
        .mapToObj(seed -> CompletableFuture.supplyAsync(() -> digest(seed), work -> new Thread(work).start()))
        .toArray(CompletableFuture<?>[]::new);
    var sort = new ProcessBuilder("sort").redirectOutput(ProcessBuilder.Redirect.INHERIT).start();
    try (var input = sort.getOutputStream()) {
      for (var digest : digests) input.write(digest.join().toString().getBytes());
    }
    System.exit(sort.waitFor());
  }
}
