/* One operation with a constant for each channel. */

typedef enum { PLUS, MINUS, MULTIPLIES, DIVIDES, TRUNCATE, AT_LEAST, AT_MOST } operation;

static void operate(float *values, int32_t count, operation kind, const float *operands, int32_t channels) {
    for (int32_t i = 0; i < count; i++) {
        const float operand = operands[i % channels];
        switch (kind) {
        case PLUS: values[i] += operand; break;
        case MINUS: values[i] -= operand; break;
        case MULTIPLIES: values[i] *= operand; break;
        case DIVIDES: values[i] /= operand; break;
        case TRUNCATE: values[i] = truncf(values[i]); break;
        case AT_LEAST: values[i] = values[i] < operand ? operand : values[i]; break;
        case AT_MOST: values[i] = values[i] > operand ? operand : values[i]; break;
        }
    }
}
