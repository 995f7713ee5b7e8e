/* What the core assumes about a driver, asked of the back end itself. These hold the simulation to the real
 * one. */
#include "suite.h"

#include "backend/backend.h"
#include "base/host.h"

#include <pthread.h>

#define PAGE (2 * GA_MIB)
#define WORKS(call) assert_int_equal(ga_driver.call, GA_SUCCESS)
#define FAILS(call) assert_int_not_equal(ga_driver.call, GA_SUCCESS)

static ga_event new_event(void) {
    ga_event event;
    ga_id id;
    WORKS(context_open(0, &id));
    WORKS(event_create(&event));
    return event;
}

static bool survives(gpualloc_stream captured) {
    rig_graph *graph = rig_end_capture(captured);
    if (graph)
        rig_destroy_graph(graph);
    return graph;
}

TEST(a_new_stream_has_a_new_id_and_a_device_fence_covers_the_dead_one) {
    skip_under_compute_sanitizer();
    ga_event fence = new_event();
    gpualloc_stream old, new;
    ga_id old_id, new_id;
    WORKS(stream_create(&old));
    WORKS(stream_id(old, &old_id));
    rig_stall(old);
    WORKS(stream_destroy(old));
    WORKS(stream_create(&new));
    WORKS(stream_id(new, &new_id));
    assert_int_not_equal(old_id, new_id);
    WORKS(event_record_all(fence, 0));
    WORKS(stream_synchronize(new));
    assert_int_equal(ga_driver.event_query(fence), GA_NOT_READY);
    rig_release();
    WORKS(event_synchronize(fence));
    WORKS(stream_destroy(new));
    ga_driver.event_destroy(fence);
}

TEST(some_calls_break_a_capture_and_others_do_not) {
    gpualloc_stream captured = new_stream(), other = new_stream();
    ga_event event = new_event();
    ga_id id;
    int device;
    rig_begin_capture(captured);
    assert_int_equal(ga_driver.event_record_all(event, 0), GA_BREAKS_CAPTURE);
    assert_false(survives(captured));
    rig_begin_capture(captured);
    FAILS(stream_id(captured, &id));
    assert_false(survives(captured));
    WORKS(event_record(event, other));
    rig_begin_capture(captured);
    FAILS(event_query(event));
    assert_false(survives(captured));

    rig_begin_capture(captured);
    WORKS(stream_id(other, &id));
    WORKS(stream_context(captured, &device, &id));
    WORKS(event_record(event, other));
    unsigned mode = ga_relax();
    WORKS(event_synchronize(event));
    ga_unrelax(mode);
    assert_true(survives(captured));
    ga_driver.event_destroy(event);
}

static void *ask_without_a_context(void *stream) {
    ga_id id;
    unsigned capturing;
    bool as_expected = ga_driver.current_id(&id) == GA_NO_CONTEXT &&
                       ga_driver.stream_capturing(GA_THREAD_STREAM, &capturing) == GA_NO_CONTEXT &&
                       !ga_driver.stream_capturing(stream, &capturing) && !ga_driver.stream_id(stream, &id);
    return as_expected ? stream : NULL;
}

TEST(a_new_thread_has_no_default_streams) {
    pthread_t thread;
    void *result;
    assert_int_equal(pthread_create(&thread, NULL, ask_without_a_context, new_stream()), 0);
    pthread_join(thread, &result);
    assert_non_null(result);
}

TEST(pages_map_whole_and_twice_and_unmap_beside_running_work) {
    gpualloc_stream busy = new_stream();
    uintptr_t start;
    ga_page page;
    WORKS(address_reserve(&start, 4 * PAGE, PAGE));
    WORKS(page_create(&page, 2 * PAGE, 0));
    FAILS(page_map(start, PAGE, page));
    WORKS(page_map(start, 2 * PAGE, page));
    WORKS(page_map(start + 2 * PAGE, 2 * PAGE, page));
    WORKS(page_open(start, 4 * PAGE, 0));
    assert_false(rig_exportable((void *)start));
    WORKS(copy((void *)(start + 2 * PAGE - 2), "wrap", 4, NULL));
    assert_bytes((void *)start, 'a', 1);
    rig_stall(busy);
    WORKS(page_unmap(start, 2 * PAGE));
    WORKS(page_unmap(start + 2 * PAGE, 2 * PAGE));
    WORKS(page_destroy(page));
    rig_release();
    WORKS(address_free(start, 4 * PAGE));
}

TEST(one_copy_cannot_cross_two_registrations) {
    char *host = ga_host_map(2 * PAGE, PAGE);
    void *device = rig_foreign_alloc(2 * PAGE);
    WORKS(host_register(host, PAGE));
    WORKS(host_register(host + PAGE, PAGE));
    FAILS(copy(device, host, 2 * PAGE, NULL));
    WORKS(host_unregister(host));
    WORKS(host_unregister(host + PAGE));
    ga_host_unmap(host, 2 * PAGE);
    rig_foreign_free(device);
}

static void set_flag(void *flag) {
    *(atomic_bool *)flag = true;
}

TEST(a_graph_is_gone_only_after_its_last_launch) {
    static atomic_bool gone;
    gpualloc_stream stream = new_stream();
    gone = false;
    rig_begin_capture(stream);
    rig_stall(stream);
    WORKS(capture_watch(stream, set_flag, &gone));
    rig_graph *graph = rig_end_capture(stream);
    rig_launch(graph, stream);
    rig_destroy_graph(graph);
    assert_false(gone);
    release_soon();
    rig_synchronize();
    for (int waits = 0; !gone && waits < 1000; waits++)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    assert_true(gone);
}

TEST(a_reset_context_has_a_new_id) {
    ga_id before, after;
    WORKS(context_open(0, &before));
    rig_reset();
    assert_true(ga_driver.context_id(0, &after) == GA_CONTEXT_DESTROYED || after != before);
    WORKS(context_open(0, &after));
    assert_int_not_equal(before, after);
}

TEST(nonsense_about_memory_is_refused) {
    uintptr_t start, slab;
    ga_page page;
    ga_driver.event_destroy(new_event());
    OK(gpualloc_device_select(0));
    FAILS(address_reserve(&start, 0, PAGE));
    FAILS(page_create(&page, 0, 0));
    FAILS(page_create(&page, PAGE + 1, 0));
    WORKS(address_reserve(&start, 2 * PAGE, PAGE));
    WORKS(page_create(&page, PAGE, 0));
    FAILS(page_map(start + 4096, PAGE, page));
    FAILS(page_map(start + 2 * PAGE, PAGE, page));
    FAILS(page_open(start, PAGE, 0));
    WORKS(page_map(start, PAGE, page));
    FAILS(page_map(start, PAGE, page));
    FAILS(page_open(start, 2 * PAGE, 0));
    FAILS(page_unmap(start, PAGE / 2));
    FAILS(address_free(start, PAGE));
    WORKS(page_unmap(start, PAGE));
    WORKS(page_destroy(page));
    WORKS(address_free(start, 2 * PAGE));
    WORKS(slab_alloc(&slab, PAGE));
    FAILS(fill((void *)slab, 0, 2 * PAGE, NULL));
    FAILS(slab_free(slab + 256));
    WORKS(slab_free(slab));
    FAILS(slab_free(slab));
    FAILS(host_unregister(&start));
}

TEST(a_blocking_streams_capture_forbids_the_legacy_stream) {
    ga_event event = new_event();
    gpualloc_stream blocking = rig_blocking_stream();
    unsigned capturing;
    ga_id id;
    FAILS(capture_id(blocking, &id));
    rig_begin_capture(blocking);
    FAILS(stream_capturing(NULL, &capturing));
    WORKS(capture_id(blocking, &id));
    FAILS(event_record(event, NULL));
    FAILS(capture_id(blocking, &id));
    assert_false(survives(blocking));
    WORKS(stream_destroy(blocking));
    ga_driver.event_destroy(event);
}
