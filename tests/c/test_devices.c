/* Several devices. */
#include "suite.h"

static void need_two_devices(void) {
    int count;
    restart_with("sim_devices", "2");
    OK(gpualloc_device_count(&count));
    if (count < 2)
        skip();
}

TEST(frees_wait_on_the_right_device_and_leave_the_current_one) {
    need_two_devices();
    rig_set_device(1);
    gpualloc_pool *pool = default_pool(GPUALLOC_DEVICE);
    gpualloc_stream stream = new_stream();
    rig_set_device(0);
    gpualloc_block_info info;
    void *ptr = alloc_on(NULL, GA_MIB, stream);
    OK(gpualloc_query(ptr, &info));
    assert_true(info.device == 1 && info.pool == pool);
    OK(gpualloc_stream_stall(stream, 20000));
    OK(gpualloc_fill_async(ptr, 1, GA_MIB, stream));
    OK(gpualloc_free(ptr));
    assert_drains(pool);
    assert_int_equal(rig_current_device(), 0);
}

TEST(a_peer_reaches_pages_mapped_before_and_after_the_grant) {
    need_two_devices();
    for (int ipc = 0; ipc < 2; ipc++) {
        gpualloc_pool *pool;
        OK(gpualloc_pool_create(&pool, &(gpualloc_pool_options){.limit = 64 * GA_MIB, .ipc = ipc}));
        void *blocks[2] = {alloc_in(pool, 4 * GA_MIB)};
        OK(gpualloc_pool_share(pool, 1));
        OK(gpualloc_pool_share(pool, 1));
        blocks[1] = alloc_in(pool, 4 * GA_MIB);
        rig_set_device(1);
        for (uint8_t i = 0; i < 2; i++) {
            rig_write(NULL, blocks[i], i, 4 * GA_MIB);
            OK(gpualloc_stream_synchronize(NULL));
            assert_bytes(blocks[i], i, 4 * GA_MIB);
            OK(gpualloc_stream_stall(NULL, 20000));
            rig_write(NULL, blocks[i], 9, 4 * GA_MIB);
            OK(gpualloc_free(blocks[i]));
            OK(gpualloc_pool_trim(pool, 0));
        }
        rig_set_device(0);
    }
}

TEST(devices_describe_themselves) {
    gpualloc_device_info info;
    OK(gpualloc_device_query(GPUALLOC_CURRENT_DEVICE, &info));
    assert_true(info.index == 0 && *info.name && info.total_bytes >= rig_available());
    EXPECT(NO_DEVICE, gpualloc_device_query(32, &info));
    EXPECT(INVALID_ARGUMENT, gpualloc_device_query(0, NULL));
    EXPECT(INVALID_ARGUMENT, gpualloc_device_count(NULL));
}
