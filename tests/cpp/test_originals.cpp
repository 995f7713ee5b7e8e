// One test, or more, for each of the five allocators that gpualloc stands in for.
#include "support.h"

#include <list>
#include <numeric>

namespace {

const std::vector<int> digits = {3, 1, 4, 1, 5};

struct alignas(1024) wide {
    int first;
};

gpualloc::buffer<int> of_digits(gpualloc_kind kind = GPUALLOC_DEVICE) {
    return gpualloc::buffer<int>(digits.size(), {0, kind, 0, false, digits.data()});
}

} // namespace

TEST(abacus_allocates_by_size_and_alignment_and_knows_its_blocks) {
    double *plain = nullptr, *aligned = nullptr, *refused = reinterpret_cast<double *>(&plain);
    OK(gpualloc_malloc(&plain, 1000));
    OK(gpualloc_alloc(&aligned, {24, GPUALLOC_DEVICE, 1 << 16}));
    assert_int_equal(reinterpret_cast<uintptr_t>(aligned) % (1 << 16), 0);
    assert_int_equal(gpualloc_malloc(&refused, size_t{1} << 45), GPUALLOC_OUT_OF_MEMORY);
    assert_null(refused);
    assert_int_equal(info_of(plain).size, 1000);
    assert_int_equal(info_of(plain).kind, GPUALLOC_DEVICE);
    assert_int_equal(stats_of(GPUALLOC_DEVICE).live_bytes, 1024);
    OK(gpualloc_free(plain));
    OK(gpualloc_free(aligned));
}

TEST(gpu_memory_allocation_zeroes_and_fills) {
    int *ptr = nullptr;
    for (gpualloc_kind kind : {GPUALLOC_DEVICE, GPUALLOC_PINNED}) {
        of_digits(kind);
        OK(gpualloc_alloc(&ptr, {5 * sizeof(int), kind, 0, true}));
        assert_true(fetch(ptr, 5) == std::vector<int>(5));
        assert_int_equal(info_of(ptr).kind, kind);
        OK(gpualloc_free(ptr));
    }
    OK(gpualloc_alloc_async(&ptr, {5 * sizeof(int), GPUALLOC_DEVICE, 0, false, digits.data()}, nullptr));
    OK(gpualloc_resize(&ptr, 1 << 20));
    assert_true(fetch(ptr, 5) == digits);
    OK(gpualloc_free_async(ptr, nullptr));
}

TEST(typed_calls_match_the_untyped_ones) {
    const float *constant = nullptr;
    void *untyped = nullptr;
    OK(gpualloc_malloc_pinned(&constant, 8));
    assert_int_equal(info_of(constant).kind, GPUALLOC_PINNED);
    gpualloc::deleter()(constant);
    OK(gpualloc_malloc_async(&constant, 8, nullptr));
    gpualloc::deleter()(constant);
    OK(gpualloc_alloc(&untyped, gpualloc_request{8}));
    OK(gpualloc_free(untyped));
    assert_int_equal(gpualloc_malloc(static_cast<int **>(nullptr), 8), GPUALLOC_INVALID_ARGUMENT);
}

TEST(cutlass_buffers_own_release_and_reset) {
    gpualloc::buffer<wide> empty, three(3);
    assert_true(!empty.get() && !empty.capacity() && three.capacity() == 3 && three.bytes() == 3 * 1024);
    assert_ptr_equal(&three->first, three.get());
    assert_int_equal(info_of(three.get()).align, 1024);
    wide *ptr = three.release();
    assert_true(!three.get() && !three.capacity());
    empty.reset(ptr, 2);
    empty.reset(ptr, 3);
    assert_true(empty.get() == ptr && empty.capacity() == 3);
    empty.reset();
    assert_int_equal(stats_of(GPUALLOC_DEVICE).live_blocks, 0);
    gpualloc::buffer<wide> last(1);
    last.get_deleter()(last.release());
}

TEST(cutlass_buffers_copy_deeply_and_move) {
    gpualloc::buffer<int> original = of_digits(GPUALLOC_PINNED), copy = original, assigned(99),
                          &same = assigned;
    assigned = original;
    assigned = same;
    OK(gpualloc_fill(original.get(), 0, original.bytes()));
    assert_true(fetch(copy.get(), 5) == digits && fetch(assigned.get(), assigned.capacity()) == digits);
    assert_int_equal(info_of(copy.get()).kind, GPUALLOC_PINNED);
    int *ptr = copy.get();
    gpualloc::buffer<int> moved = std::move(copy);
    assigned = copy; // NOLINT(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
    assert_true(moved.get() == ptr && !assigned.get() && !assigned.capacity());
}

TEST(cutlass_buffers_refuse_what_they_could_not_free) {
    gpualloc::buffer<int> kept = of_digits(), other(10);
    int foreign = 0;
    assert_throws(gpualloc::error, kept.reset(&foreign, 1));
    assert_throws(gpualloc::error, kept.reset(other.get() + 1, 1));
    assert_throws(gpualloc::error, kept.reset(other.get(), 11));
    assert_throws(gpualloc::error, kept.reset(nullptr, 1));
    assert_throws(std::bad_alloc, kept = gpualloc::buffer<int>(SIZE_MAX / 4 + 2));
    assert_true(fetch(kept.get(), kept.capacity()) == digits);
}

TEST(ecuda_allocators_are_standard) {
    using traits = std::allocator_traits<gpualloc::device_allocator<int>>;
    static_assert(std::is_same_v<traits::rebind_alloc<char>, gpualloc::device_allocator<char>>);
    static_assert(std::is_same_v<gpualloc::device_allocator<int>::const_reference, const int &>);
    gpualloc::device_allocator<int> ints{gpualloc::device_allocator<void>()};
    int *ptr = traits::allocate(ints, 10, &ints);
    assert_int_equal(info_of(ptr).size, 40);
    assert_ptr_equal(ints.address(ptr[2]), ptr + 2);
    assert_throws(std::bad_alloc, ints.allocate(ints.max_size()));
    assert_throws(std::bad_alloc, ints.allocate(SIZE_MAX / 4 + 2));
    ints.deallocate(ptr, 10);
}

TEST(qmcpack_allocators_serve_containers) {
    std::vector<int, gpualloc::pinned_allocator<int>> values;
    for (int i = 1; i <= 10000; i++)
        values.push_back(i); // NOLINT(performance-inefficient-vector-operation): growing is the point
    std::list<int, gpualloc::pinned_allocator<int>> nodes(values.begin(), values.begin() + 4);
    assert_int_equal(info_of(values.data()).kind, GPUALLOC_PINNED);
    assert_int_equal(info_of(&nodes.back()).kind, GPUALLOC_PINNED);
    assert_int_equal(std::accumulate(values.begin(), values.end(), 0), 50005000);
    assert_true(values.get_allocator() == gpualloc::pinned_allocator<char>());
    assert_false(values.get_allocator() != nodes.get_allocator());
}

int main() {
    return run_all();
}
