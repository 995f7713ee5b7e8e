/* The fuzzer's model, on programs made from seeds. */
#include "model/model.h"
#include "suite.h"

TEST(seeded_programs_agree_with_the_model) {
    static uint8_t program[3000];
    size_t operations = 0;
    stop_library();
    /* Seeds that once found a fault come first. */
    static const uint64_t regressions[] = {193, 1324};
    for (uint64_t i = 0; i < 400; i++) {
        gpualloc_noise(program, sizeof program, i < GA_COUNT(regressions) ? regressions[i] : i, 0);
        operations += model_run(program, sizeof program, false);
    }
    assert_true(operations > 100000);
    start_library();
}
