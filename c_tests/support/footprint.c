#include "footprint.h"

#include <dirent.h>
#include <fcntl.h>

#include "fixtures.h"

footprint_t take_footprint(void) {
  footprint_t footprint = {0};
  DIR *descriptors = opendir("/proc/self/fd");
  CHECK(descriptors);
  for (struct dirent *entry; (entry = readdir(descriptors));) {
    if (entry->d_name[0] == '.') continue;
    footprint.descriptors++;
    footprint.inheritable += !(fcntl(atoi(entry->d_name), F_GETFD) & FD_CLOEXEC);
  }
  closedir(descriptors);

  FILE *maps = fopen("/proc/self/maps", "r");
  CHECK(maps);
  for (char line[4352], *rest; fgets(line, sizeof line, maps);) {
    if (strstr(line, "[heap]") || strstr(line, "[stack]")) continue;
    size_t start = strtoull(line, &rest, 16);
    footprint.bytes += strtoull(rest + 1, NULL, 16) - start;
    footprint.file_mappings += strchr(line, '/') != NULL;
  }
  fclose(maps);
  return footprint;
}
