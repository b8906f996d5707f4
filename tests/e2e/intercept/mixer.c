// mixer FILE SEED STEPS: makes random calls on one file, and prints what each gave. A file system
// is right if this prints what it does in a plain folder. Raw system calls stand for a process
// that is not intercepted, and keeps the file open.

#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { longest = 600000, span = 9 << 20 };

static const char* path;
static uint64_t state;
static char noise[2 * longest], buffer[longest];
static int fd, outsider;
static FILE* stream;

static size_t below(size_t limit) {
  state = state * 6364136223846793005U + 1442695040888963407U;
  return (state >> 33) % limit;
}

static size_t some_length(void) {
  static const size_t limits[] = {100, 5000, 70000, longest};
  return 1 + below(limits[below(4)]);
}

static const char* some_bytes(void) { return noise + below(longest); }

static void say(const char* call, long result) { printf("%s %ld\n", call, result); }

static void say_read(const char* call, long count) {
  uint64_t digest = 0;
  for (long index = 0; index < count; ++index) digest = digest * 1000003 + (uint8_t)buffer[index];
  printf("%s %ld %lx\n", call, count, (unsigned long)digest);
}

static void move_data(size_t kind, off_t offset) {
  const size_t length = some_length(), cut = below(length);
  char* from = (char*)some_bytes();
  const struct iovec out[] = {{from, cut}, {NULL, 0}, {from + cut, length - cut}};
  const struct iovec in[] = {{buffer, cut}, {NULL, 0}, {buffer + cut, length - cut}};
  if (kind == 0) say("write", write(fd, from, length));
  if (kind == 1) say("writev", writev(fd, out, 3));
  if (kind == 2) say("pwrite", pwrite64(fd, from, length, offset));
  if (kind == 3) say("pwritev", pwritev(fd, out, 3, offset));
  if (kind == 4) say("pwritev2", pwritev2(fd, out, 3, -1, 0));
  if (kind == 5) say_read("read", read(fd, buffer, length));
  if (kind == 6) say_read("readv", readv(fd, in, 3));
  if (kind == 7) say_read("pread", pread(fd, buffer, length, offset));
  if (kind == 8) say_read("preadv", preadv64(fd, in, 3, offset));
  if (kind == 9) say_read("preadv2", preadv2(fd, in, 3, offset, 0));
}

static void use_stream(void) {
  say("fseek", fseek(stream, (long)below(span), SEEK_SET));
  for (size_t turns = 1 + below(3); turns > 0; --turns) {
    const size_t writes = below(2);
    for (size_t calls = below(8); calls > 0; --calls) {
      const size_t kind = below(4), length = some_length();
      if (writes && kind == 0) {
        for (size_t line = 0; line < length / 200; ++line) fprintf(stream, "line %zu\n", line);
        say("fputs", fputs("the end", stream) >= 0);
      } else if (writes) {
        say("fwrite",
            (long)(kind == 1 ? fwrite_unlocked : fwrite)(some_bytes(), 1, length, stream));
      } else if (kind == 0) {
        const int letter = fgetc(stream);
        say("ungetc", letter == EOF ? EOF : ungetc(letter, stream));
      } else {
        say_read("fread", (long)fread(buffer, 1, length, stream));
      }
      if (below(3) == 0) say("ftell", ftell(stream));
    }
    say("feof", feof(stream));
    say("fseek", fseek(stream, -(long)below(100), SEEK_CUR));
  }
  say("fflush", fflush(stream));
}

static void use_child(int runs_program) {
  fflush(stdout);
  const pid_t child = fork();
  if (child == 0 && runs_program) {
    if (below(2)) unsetenv("LD_PRELOAD");
    dup2(fd, STDOUT_FILENO);
    execlp("seq", "seq", "20000", NULL);
  }
  if (child == 0) {
    move_data(5, 0);
    move_data(0, 0);
    fflush(stdout);
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  say("child", status);
}

static void use_other_file(void) {
  // The number changes hands behind the library's back.
  const int kept = dup(fd), other = memfd_create("other", 0);
  syscall(SYS_dup3, other, fd, 0);
  say("other", write(fd, some_bytes(), longest));
  say("other size", lseek(other, 0, SEEK_END));
  dup2(kept, fd);
  close(kept);
  close(other);
}

static void send_the_end(void) {
  off_t offset = lseek(fd, 0, SEEK_END);
  move_data(0, 0);
  const int copy = memfd_create("copy", 0);
  while (sendfile(copy, fd, &offset, longest) > 0) continue;
  say_read("sendfile", pread(copy, buffer, longest, 0));
  close(copy);
}

static void step(void) {
  const size_t kind = below(32), length = some_length();
  const off_t here = lseek(fd, 0, SEEK_CUR);
  const off_t offset =
      below(2) && here > longest ? here - (off_t)below(longest) : (off_t)below(span);
  struct stat status;
  say("offset", here);
  for (size_t calls = kind < 10 ? 1 + below(6) : 0; calls > 0; --calls) move_data(kind, offset);
  if (kind == 10 || kind == 11 || here > span) say("seek", lseek(fd, (off_t)below(span), SEEK_SET));
  if (kind == 12) say("end", lseek(fd, -(off_t)length, SEEK_END));
  if (kind == 13) say("fstat", fstat(outsider, &status) == 0 ? status.st_size : -1);
  if (kind == 14) say("stat", stat(path, &status) == 0 ? status.st_size : -1);
  if (kind == 15 && below(3) == 0) say("truncate", ftruncate(outsider, offset));
  if (kind == 16) say("raw write", syscall(SYS_pwrite64, outsider, some_bytes(), length, offset));
  if (kind >= 17 && kind <= 20) {
    say_read("raw read", syscall(SYS_pread64, outsider, buffer, length, offset));
  }
  if (kind == 21 || kind == 22) {
    say("fsync", fsync(fd));
    for (size_t calls = 0; calls < 4; ++calls) move_data(5 + below(5), offset);
  }
  if (kind == 23) {
    const int copy = dup(fd);
    close(fd);
    fd = copy;
  }
  if (kind == 24) {
    fcntl(fd, F_SETFL, O_APPEND);
    move_data(0, 0);
    fcntl(fd, F_SETFL, 0);
    lseek(fd, offset, SEEK_SET);
  }
  if (kind == 25) use_child((int)below(2));
  if (kind == 26) use_other_file();
  if (kind == 27) send_the_end();
  if (kind >= 28 && kind <= 30) use_stream();
}

int main(int count, char** words) {
  if (count != 4) return 2;
  path = words[1];
  state = strtoull(words[2], NULL, 10);
  for (size_t index = 0; index < sizeof noise; ++index) noise[index] = (char)below(256);
  fd = open(path, O_RDWR | O_CREAT, 0644);
  outsider = open(path, O_RDWR);
  stream = fopen(path, "r+");
  if (fd < 0 || outsider < 0 || stream == NULL) return 1;
  for (int steps = atoi(words[3]); steps > 0; --steps) step();

  const int reader = open(path, O_RDONLY), writer = open(path, O_WRONLY);
  say("write to reader", write(reader, noise, longest));
  say("read from writer", read(writer, buffer, longest));

  // What a mapping shows must follow the writes, also those that lengthen the file.
  const off_t end = lseek(fd, 0, SEEK_END) / 4096 * 4096 + 4096;
  say("pwrite", pwrite(fd, noise, longest, end));
  const char* mapped = mmap(NULL, 2 * longest, PROT_READ, MAP_SHARED, fd, end);
  say("pwrite", pwrite(fd, mapped, longest, end + longest));
  say("mapped", memcmp(mapped + longest, noise, longest));
  return fclose(stream) != 0 || close(fd) != 0;
}
