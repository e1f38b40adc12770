/* Multiplies values by gains, in place. Each has its own strides, and a gain's may be 0. */

static void apply_gains(float *values, axes size, axes strides, const float *gains, axes gain_strides) {
    for (int32_t k = 0; k < size.inner; k++) {
        float *const first = values + place_of(strides, 0, 0, k);
        const float *const gain = gains + place_of(gain_strides, 0, 0, k);
        for (int32_t j = 0; j < size.middle; j++) first[j * strides.middle] *= gain[j * gain_strides.middle];
    }
}
