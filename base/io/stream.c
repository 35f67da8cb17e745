#include "base/io/stream.h"

#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

enum { BLOCK_BYTES = 1 << 16 };

struct Decoder {
    gzFile file; // zlib passes other files through
    iconv_t converter;
    const char *encoding; // NULL for UTF-8, which needs no converter
    bool after_return;    // the last byte was "\r"
    size_t raw_length;
    char raw[BLOCK_BYTES];
    char decoded[2 * BLOCK_BYTES];
};

typedef struct {
    const char *bytes;
    size_t length;
    const char *name;
} Signature;

static const Signature byte_order_marks[] = {
    {"\xEF\xBB\xBF", 3, NULL},   {"\xFF\xFE\0\0", 4, "UTF-32LE"}, {"\0\0\xFE\xFF", 4, "UTF-32BE"},
    {"\xFF\xFE", 2, "UTF-16LE"}, {"\xFE\xFF", 2, "UTF-16BE"},
};

static const Signature binary_formats[] = {
    {"PK\3\4", 4, "a zip archive or a spreadsheet"},
    {"PAR1\x15", 5, "a Parquet file"},
    {"ARROW1\0", 7, "an Arrow file"},
    {"\x28\xB5\x2F\xFD", 4, "compressed with zstd"},
    {"\xFD\x37zXZ", 5, "compressed with xz"},
    {"BZh91AY", 7, "compressed with bzip2"},
    {"\x89HDF", 4, "an HDF5 file"},
    {"version https://git-lfs", 23, "a Git LFS pointer, whose data `git lfs pull` fetches"},
};

static const Signature *find_signature(const Decoder *decoder, const Signature *table,
                                       size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (decoder->raw_length < table[i].length) continue;
        if (memcmp(decoder->raw, table[i].bytes, table[i].length) == 0) return &table[i];
    }
    return NULL;
}

static void drop_raw(Decoder *decoder, size_t count) {
    decoder->raw_length -= count;
    memmove(decoder->raw, decoder->raw + count, decoder->raw_length);
}

static bool read_raw(Stream *stream) {
    Decoder *decoder = stream->decoder;
    unsigned room = BLOCK_BYTES - decoder->raw_length;
    int got = gzread(decoder->file, decoder->raw + decoder->raw_length, room);
    int system_error = errno, status = Z_OK;
    if (got > 0) decoder->raw_length += got;
    if (got > 0 || room == 0) return true;
    gzerror(decoder->file, &status);
    if (status == Z_OK) return true;
    if (status == Z_ERRNO) {
        return error_input(&stream->failure, "%s: %s", stream->name, strerror(system_error));
    }
    return error_input(&stream->failure, "%s:%zu: the gzip data is %s", stream->name, stream->line,
                       status == Z_BUF_ERROR ? "cut short" : "damaged");
}

static bool detect_encoding(Stream *stream) {
    Decoder *decoder = stream->decoder;
    const Signature *binary = find_signature(decoder, binary_formats, COUNT_OF(binary_formats));
    if (binary) {
        return error_input(&stream->failure, "%s: this is %s; give plain or gzip text",
                           stream->name, binary->name);
    }
    const Signature *mark = find_signature(decoder, byte_order_marks, COUNT_OF(byte_order_marks));
    if (mark) {
        decoder->encoding = mark->name;
        drop_raw(decoder, mark->length);
    } else if (decoder->raw_length >= 2 && !decoder->raw[0] != !decoder->raw[1]) {
        decoder->encoding = decoder->raw[0] ? "UTF-16LE" : "UTF-16BE";
    }
    if (!decoder->encoding) return true;
    decoder->converter = iconv_open("UTF-8", decoder->encoding);
    if ((intptr_t)decoder->converter != -1) return true;
    error_set(&stream->failure, ERROR_RUN, "%s: this system cannot convert %s", stream->name,
              decoder->encoding);
    decoder->encoding = NULL;
    return false;
}

bool stream_open(Stream *stream, const char *path, Error *err) {
    bool is_stdin = string_equals(path, "-");
    int descriptor = is_stdin ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return error_input(err, "%s: %s", path, strerror(errno));
    *stream = (Stream){.name = string_copy(is_stdin ? "standard input" : path),
                       .line = 1,
                       .decoder = NEW(Decoder, 1)};
    stream->decoder->file = gzdopen(descriptor, "rb");
    if (!stream->decoder->file) {
        close(descriptor);
        error_set(&stream->failure, ERROR_RUN, "%s: out of memory", path);
    } else if (read_raw(stream) && detect_encoding(stream)) {
        return true;
    }
    *err = stream->failure;
    stream_close(stream);
    return false;
}

void stream_close(Stream *stream) {
    if (stream->decoder) {
        if (stream->decoder->file) gzclose(stream->decoder->file);
        if (stream->decoder->encoding) iconv_close(stream->decoder->converter);
    }
    free(stream->decoder);
    free(stream->name);
    *stream = (Stream){0};
}

// Returns the bytes made. A character cut by the block's end waits in `raw` for the next block.
static size_t convert(Decoder *decoder) {
    size_t left = decoder->raw_length, made = left;
    if (decoder->encoding) {
        char *in = decoder->raw, *out = decoder->decoded;
        size_t room = sizeof decoder->decoded;
        iconv(decoder->converter, &in, &left, &out, &room);
        made = sizeof decoder->decoded - room;
    } else {
        memcpy(decoder->decoded, decoder->raw, made);
        left = 0;
    }
    drop_raw(decoder, decoder->raw_length - left);
    return made;
}

static size_t unify_line_ends(Decoder *decoder, size_t length) {
    if (!decoder->after_return && !memchr(decoder->decoded, '\r', length)) return length;
    size_t kept = 0;
    for (size_t i = 0; i < length; i++) {
        char byte = decoder->decoded[i];
        bool second_half = decoder->after_return && byte == '\n';
        decoder->after_return = byte == '\r';
        if (!second_half) decoder->decoded[kept++] = byte == '\r' ? '\n' : byte;
    }
    return kept;
}

bool stream_refill(Stream *stream) {
    Decoder *decoder = stream->decoder;
    while (stream->next == stream->end) {
        if (stream->failure.kind != ERROR_NONE) return false;
        if (decoder->raw_length < BLOCK_BYTES / 2) read_raw(stream);
        if (decoder->raw_length == 0) return false;
        size_t made = convert(decoder);
        if (made == 0) {
            return error_input(&stream->failure, "%s:%zu: not valid %s", stream->name, stream->line,
                               decoder->encoding);
        }
        stream->next = decoder->decoded;
        stream->end = decoder->decoded + unify_line_ends(decoder, made);
    }
    return true;
}
