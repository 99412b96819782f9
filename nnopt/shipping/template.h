/* The interface of the model "${name}", which nnopt ${version} built for the target ${target}.
 *
 * Link with the library or the object file of the same name, and with the C library's mathematics and threads.
 *
${ports}
 */
#ifndef ${NAME}_NNOPT_H
#define ${NAME}_NNOPT_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { ${NAME}_INPUTS = ${inputs}, ${NAME}_OUTPUTS = ${outputs}, ${NAME}_MAX_RANK = ${rank}, ${NAME}_MESSAGE_BYTES = ${message_bytes} };

/* The position of each input and each output. */
enum {
${positions}
};

/* What ${name}_create and ${name}_run return. Each takes a `message`, which is NULL or has room for ${NAME}_MESSAGE_BYTES,
 * and writes into it, in UTF-8, the cause of an error or else an empty string. */
enum {
${statuses}
};

typedef struct ${name}_model ${name}_model;

/* The elements are dense and in row-major order. */
typedef struct {
    void *data;
    int64_t rank;
    int64_t shape[${NAME}_MAX_RANK];
} ${name}_tensor;

typedef struct {
    const char *name;
    const char *type; /* such as "float32" */
    int64_t element_bytes;
    int64_t rank;
    int64_t shape[${NAME}_MAX_RANK]; /* -1 for a size that is open */
} ${name}_port;

/* Each gives NULL for a position that does not exist. */
const ${name}_port *${name}_input(int position);
const ${name}_port *${name}_output(int position);

/* `threads` is the most that one run uses, or 0 for one on each CPU. After an error, *model is NULL. */
int ${name}_create(${name}_model **model, int threads, char *message);

/* Reads ${NAME}_INPUTS tensors, and fills ${NAME}_OUTPUTS others with new memory, which ${name}_release frees. After an
 * error the outputs hold nothing, and the model is as good as before. Several threads may run one model at once. */
int ${name}_run(${name}_model *model, const ${name}_tensor *inputs, ${name}_tensor *outputs, char *message);

/* Frees the data of all the outputs of one run, and sets each pointer to NULL. */
void ${name}_release(${name}_tensor *outputs);

/* Ends the model's threads and frees its memory. No run may be under way. It accepts NULL. */
void ${name}_destroy(${name}_model *model);

#ifdef __cplusplus
}
#endif

#endif
