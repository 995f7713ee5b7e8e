#include "pool/lane.h"

static void add_waiting(ga_lane *lane, ga_block *block) {
    ga_pile_push(&lane->waiting, block);
    lane->fresh_aside += block->epoch == lane->heap.epoch ? block->size : 0;
}

static void subtract_aside(ga_lane *lane, const ga_block *block) {
    lane->fresh_aside -= block->epoch == lane->heap.epoch ? block->size : 0;
}

void ga_lane_set_aside(ga_lane *lane, ga_block *block) {
    block->epoch = lane->heap.epoch;
    if (block->graph) {
        ga_pile_push(&lane->parked, block);
        lane->graphs_gone = 0; /* its graph may have gone before the last look */
    } else {
        add_waiting(lane, block);
    }
}

bool ga_lane_unpark(ga_lane *lane) {
    uint64_t gone = ga_graphs_gone;
    if (gone == lane->graphs_gone)
        return false;
    lane->graphs_gone = gone;
    ga_pile all = lane->parked;
    lane->parked = (ga_pile){0};
    for (ga_block *block; (block = ga_pile_pop(&all));) {
        if (block->graph->gone) {
            ga_graph_release(block->graph);
            add_waiting(lane, block);
        } else {
            ga_pile_push(&lane->parked, block);
        }
    }
    return true;
}

void ga_lane_unshelve(ga_lane *lane) {
    for (size_t shelf = 0; lane->shelved_bytes; shelf++) {
        for (ga_block *block; (block = lane->shelves[shelf]);) {
            lane->shelves[shelf] = block->next;
            lane->shelved_bytes -= block->size;
            subtract_aside(lane, block);
            ga_map_erase(block);
            ga_heap_give(&lane->heap, block, block->epoch);
        }
    }
}

void ga_lane_recall(ga_lane *lane) {
    for (ga_block *block; (block = ga_pile_pop(&lane->waiting));) {
        subtract_aside(lane, block);
        ga_heap_give(&lane->heap, block, block->epoch);
        lane->sorted_epoch = 0;
    }
}

void ga_lane_sort_out(ga_lane *lane, uint64_t epoch, size_t least) {
    if (least <= GA_SHELF_LIMIT)
        ga_lane_unshelve(lane);
    for (ga_block *range = ga_heap_next(&lane->heap, NULL), *next; range && range->size >= least;
         range = next) {
        next = ga_heap_next(&lane->heap, range);
        if (range->epoch < epoch) {
            ga_heap_remove(&lane->heap, range);
            add_waiting(lane, range);
        }
    }
}

void ga_lane_pick(ga_lane *lane, uint64_t epoch, ga_pile *out) {
    ga_pile all = lane->waiting;
    lane->waiting = (ga_pile){0};
    for (ga_block *block; (block = ga_pile_pop(&all));) {
        if (block->epoch < epoch)
            subtract_aside(lane, block);
        ga_pile_push(block->epoch < epoch ? out : &lane->waiting, block);
    }
}

void ga_lane_end_epoch(ga_lane *lane) {
    lane->heap.epoch++;
    lane->heap.fresh_bytes = lane->fresh_aside = 0;
    lane->fence_everywhere = false;
}

gpualloc_status ga_lane_fence(ga_lane *lane, const ga_order *order) {
    /* Any work on the legacy stream breaks the capture of a blocking one. Asking does not. */
    unsigned capturing;
    if (ga_stream_is_legacy(order->handle))
        GA_TRY(ga_checked(ga_driver.stream_capturing(order->handle, &capturing), "use the legacy stream"));
    GA_TRY(ga_timeline_record(&lane->timelines[lane->device], lane->heap.epoch, lane->device, order));
    ga_lane_end_epoch(lane);
    return GPUALLOC_OK;
}

gpualloc_status ga_lane_fence_devices(ga_lane *lane, ga_device_set devices) {
    for (int device = 0; device < ga_device_count; device++)
        if (devices >> device & 1)
            GA_TRY(ga_timeline_record(&lane->timelines[device], lane->heap.epoch, device, NULL));
    ga_lane_end_epoch(lane);
    return GPUALLOC_OK;
}

bool ga_lane_is_drained(const ga_lane *lane) {
    return !lane->heap.bytes && !lane->shelved_bytes && !lane->waiting.top && !lane->parked.top &&
           !lane->graph;
}

gpualloc_status ga_lane_wait(ga_lane *lane) {
    for (int device = 0; device < ga_device_count; device++) {
        ga_acquire(&lane->lock);
        ga_event event = ga_lane_is_drained(lane) ? NULL : ga_timeline_newest(&lane->timelines[device]);
        ga_release(&lane->lock);
        if (event)
            GA_TRY(ga_checked(ga_driver.event_synchronize(event), "wait for an event"));
    }
    return GPUALLOC_OK;
}
