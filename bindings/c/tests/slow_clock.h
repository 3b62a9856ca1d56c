// A limit's file whose clock is an hour behind, as it is if the wall clock has stepped since the
// file was first opened.
#include <penstock.h>
#include <stdio.h>

#include "check.h"

static void make_limit_with_slow_clock(const char *path) {
    // The file's clock is the time since boot plus the offset that is stored at this byte.
    const long place = 128;
    uint64_t offset;
    remove(path);
    penstock_close(penstock_open(path, "10/h", NULL));
    FILE *file = fopen(path, "r+");
    CHECK(file && fseek(file, place, SEEK_SET) == 0 && fread(&offset, sizeof offset, 1, file) == 1);
    offset -= 3600 * UINT64_C(1000000000);
    CHECK(fseek(file, place, SEEK_SET) == 0 && fwrite(&offset, sizeof offset, 1, file) == 1);
    CHECK(fclose(file) == 0);
}
