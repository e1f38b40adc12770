/* (x - mean) * factor, with a mean and a factor for each place on the middle axis. */

static void normalize_bands(real *values, axes size, const real *means, const weight *factors) {
    for (int32_t i = 0; i < size.outer; i++) {
        for (int32_t j = 0; j < size.middle; j++) {
            for (int32_t k = 0; k < size.inner; k++, values++) *values = times(*values - means[j], factors[j]);
        }
    }
}
