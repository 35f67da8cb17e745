#include "sim/scan/layer_stream.h"

static void load_through(StreamedLayer *layer, Device *queue) {
    layer->pool.device = queue;
    layer->ok = load_layer(layer->model->source, &layer->pool, layer->index, &layer->weights,
                           &layer->failure);
    layer->pool.device = layer->model->device; // whose work must end before a release
}

static void *load_aside(void *argument) {
    StreamedLayer *layer = argument;
    Device *queue;
    if (device_open_loading_queue(&queue, layer->model->device, &layer->failure)) {
        load_through(layer, queue);
    }
    device_close(queue);
    return NULL;
}

static StreamedLayer *make_room(LayerStream *stream, int index) {
    StreamedLayer *layer = &stream->layers[index % 2];
    pool_release(&layer->pool);
    *layer = (StreamedLayer){.model = stream->model, .index = index};
    return layer;
}

static void finish_loading(LayerStream *stream) {
    if (stream->loading) pthread_join(stream->loader, NULL);
    stream->loading = false;
}

const LayerWeights *layer_stream_next(LayerStream *stream, Error *err) {
    const Model *model = stream->model;
    int index = stream->next++;
    if (model->layers) return &model->layers[index];
    StreamedLayer *layer = &stream->layers[index % 2], *next = make_room(stream, index + 1);
    if (!stream->loading) load_through(make_room(stream, index), model->device);
    finish_loading(stream);
    if (!layer->ok) {
        *err = layer->failure;
        return NULL;
    }
    stream->loading = stream->loads_ahead && next->index < model->config.layers &&
                      pthread_create(&stream->loader, NULL, load_aside, next) == 0;
    return &layer->weights;
}

void layer_stream_close(LayerStream *stream) {
    finish_loading(stream);
    for (size_t i = 0; i < COUNT_OF(stream->layers); i++) pool_release(&stream->layers[i].pool);
}
