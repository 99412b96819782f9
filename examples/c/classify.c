/* Tells which way the stripes in some images run, with no Python in the program.
 *
 *     nnopt build examples/stripes.mlir -o libstripes.so
 *     cc examples/c/classify.c -I. -L. -lstripes -Wl,-rpath,. -o classify
 *     ./classify
 */
#include <stdio.h>

#include "stripes.h"

enum { IMAGES = 4, SIDE = 96, COLORS = 3, CLASSES = 4 };

static const char *const NAMES[CLASSES] = {"horizontal", "vertical", "rising", "falling"};
static const int STEPS[IMAGES][2] = {{1, 0}, {0, 1}, {1, 1}, {1, 3}}; /* by row and by column */
static float images[IMAGES][SIDE][SIDE][COLORS];

static void paint(void) {
    for (int image = 0; image < IMAGES; image++)
        for (int row = 0; row < SIDE; row++)
            for (int column = 0; column < SIDE; column++)
                for (int color = 0; color < COLORS; color++)
                    images[image][row][column][color] = (row * STEPS[image][0] + column * STEPS[image][1]) % 4 ? 0 : 255;
}

int main(void) {
    char message[STRIPES_MESSAGE_BYTES];
    stripes_model *model;
    stripes_tensor inputs[STRIPES_INPUTS] = {{images, 4, {IMAGES, SIDE, SIDE, COLORS}}}, outputs[STRIPES_OUTPUTS];

    paint();
    if (stripes_create(&model, 0, message) != STRIPES_OK || stripes_run(model, inputs, outputs, message) != STRIPES_OK) {
        fprintf(stderr, "%s\n", message);
        stripes_destroy(model);
        return 1;
    }
    const stripes_tensor *result = &outputs[STRIPES_OUT_probabilities];
    for (int image = 0; image < result->shape[0]; image++) {
        const float *probabilities = (const float *)result->data + image * CLASSES;
        int best = 0;
        for (int each = 0; each < CLASSES; each++) {
            printf("%.6f ", probabilities[each]);
            if (probabilities[each] > probabilities[best]) best = each;
        }
        puts(NAMES[best]);
    }
    stripes_release(outputs);
    stripes_destroy(model);
    return 0;
}
