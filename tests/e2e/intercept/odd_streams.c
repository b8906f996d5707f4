/* odd_streams FILE: uses streams that only look as if they were plain ones on that file. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

static char block[100000];

int main(int count, char** words) {
  /* glibc leaves this field of a stream in memory as it finds it on the heap. */
  char* text = NULL;
  size_t length = 0;
  FILE* memory = open_memstream(&text, &length);
  memory->_fileno = open(words[count - 1], O_RDWR);
  for (int turn = 0; turn < 3; ++turn) fwrite(block, 1, sizeof block, memory);
  fclose(memory);
  if (length != 3 * sizeof block) return 1;

  FILE* mapped = fopen(words[count - 1], "rm");
  for (size_t size = sizeof block; (length = fread(block, 1, size, mapped)) > 0; size = 1000) {
    fwrite(block, 1, length, stdout);
  }
  return 0;
}
