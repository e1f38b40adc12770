/* Magnitudes of a spectrum, each to about 15 bits however small it is. */

/* The square roots of i * 2^23, for i from 32 to 256. */
static const uint16_t square_roots[225] = {
    16384, 16638, 16888, 17135, 17378, 17618, 17854, 18087, 18318, 18545, 18770, 18992, 19212, 19429, 19644, 19856,
    20066, 20274, 20480, 20684, 20886, 21085, 21283, 21480, 21674, 21867, 22058, 22247, 22435, 22621, 22806, 22989,
    23170, 23351, 23530, 23707, 23884, 24059, 24232, 24405, 24576, 24746, 24915, 25083, 25249, 25415, 25580, 25743,
    25905, 26067, 26227, 26387, 26545, 26703, 26859, 27015, 27170, 27324, 27477, 27629, 27780, 27931, 28081, 28230,
    28378, 28525, 28672, 28818, 28963, 29108, 29251, 29394, 29537, 29678, 29819, 29960, 30099, 30238, 30377, 30515,
    30652, 30788, 30924, 31059, 31194, 31328, 31462, 31595, 31727, 31859, 31991, 32122, 32252, 32382, 32511, 32640,
    32768, 32896, 33023, 33150, 33276, 33402, 33527, 33652, 33776, 33900, 34024, 34147, 34270, 34392, 34514, 34635,
    34756, 34876, 34996, 35116, 35235, 35354, 35472, 35590, 35708, 35825, 35942, 36059, 36175, 36291, 36406, 36521,
    36636, 36750, 36864, 36978, 37091, 37204, 37316, 37429, 37540, 37652, 37763, 37874, 37985, 38095, 38205, 38315,
    38424, 38533, 38642, 38750, 38858, 38966, 39073, 39181, 39287, 39394, 39500, 39606, 39712, 39818, 39923, 40028,
    40132, 40237, 40341, 40445, 40548, 40652, 40755, 40857, 40960, 41062, 41164, 41266, 41368, 41469, 41570, 41671,
    41771, 41871, 41972, 42071, 42171, 42270, 42369, 42468, 42567, 42665, 42763, 42861, 42959, 43057, 43154, 43251,
    43348, 43445, 43541, 43637, 43733, 43829, 43925, 44020, 44115, 44210, 44305, 44400, 44494, 44588, 44682, 44776,
    44869, 44963, 45056, 45149, 45242, 45334, 45427, 45519, 45611, 45703, 45795, 45886, 45977, 46069, 46160, 46250,
    46341
};

INLINE real magnitude_of(real re, real im) {
    const int32_t spare = 15 - bit_length(size_of(re) | size_of(im));
    const int32_t x = shifted((int32_t)size_of(re), spare), y = shifted((int32_t)size_of(im), spare), power = x * x + y * y;
    const uint16_t *root;
    if (!power) return 0;
    root = square_roots + ((power >> 23) - 32);
    return shifted(root[0] + (((root[1] - root[0]) * (power >> 7 & 0xFFFF) + 0xFFFF) >> 16), -spare);
}

/* Scales the samples in `frame` to `bits`, and replaces them by the magnitudes of `count` bins from `first` on.
 * Returns the octaves that undo the scaling. */
static int32_t magnitude_spectrum(const fourier *fft, int32_t bits, int32_t first, int32_t count, real *frame, real *spare) {
    const real *bins;
    uint32_t sizes = 0;
    for (int32_t i = 0; i < fft->length; i++) sizes |= size_of(frame[i]);
    bits -= bit_length(sizes);
    for (int32_t i = 0; i < fft->length; i++) frame[i] = shifted(frame[i], bits);
    bins = spectrum(fft, frame, spare);
    for (int32_t k = first; k < first + count; k++) frame[k] = magnitude_of(bins[k], bins[k + fft->size / 2 + 1]);
    return -bits * OCTAVE;
}
