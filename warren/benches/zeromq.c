// ZeroMQ's side of `embedding.rs`, which compiles and runs it: zeromq rate|trip inproc|tcp SIZE MILLISECONDS
//
// It prints messages a second, or the mean round trip in nanoseconds. A rate is PUB/SUB, with a publisher that waits at
// the high-water mark as Warren's does, in place of dropping. Over TCP each end has a context of its own.

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <zmq.h>

enum { MORE, LAST, MAX_SIZE = 4096, HIGH_WATER_MARK = 100000 };

static size_t size;
static double seconds;

static int check(int result) {
    if (result < 0) {
        fprintf(stderr, "zeromq: %s\n", zmq_strerror(zmq_errno()));
        exit(1);
    }
    return result;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void *open_socket(void *context, int type) {
    void *socket = zmq_socket(context, type);
    int mark = HIGH_WATER_MARK;
    check(zmq_setsockopt(socket, ZMQ_SNDHWM, &mark, sizeof mark));
    check(zmq_setsockopt(socket, ZMQ_RCVHWM, &mark, sizeof mark));
    return socket;
}

static void *publish(void *socket) {
    char body[MAX_SIZE] = {0};
    check(zmq_recv(socket, body, sizeof body, 0)); // The subscription.
    body[0] = MORE;
    for (double end = now() + seconds; now() < end;)
        for (int i = 0; i < 1000; i++) check(zmq_send(socket, body, size, 0));
    body[0] = LAST;
    check(zmq_send(socket, body, size, 0));
    return NULL;
}

static double rate(void *socket) {
    zmq_msg_t message;
    zmq_msg_init(&message);
    check(zmq_setsockopt(socket, ZMQ_SUBSCRIBE, "", 0));
    check(zmq_msg_recv(&message, socket, 0));
    double start = now(), count = 0;
    for (; *(char *)zmq_msg_data(&message) != LAST; count++) check(zmq_msg_recv(&message, socket, 0));
    return count / (now() - start);
}

static void *echo(void *socket) {
    char body[MAX_SIZE];
    do {
        check(zmq_recv(socket, body, size, 0));
        check(zmq_send(socket, body, size, 0));
    } while (body[0] != LAST);
    return NULL;
}

static void exchange(void *socket, char mark) {
    static char body[MAX_SIZE];
    body[0] = mark;
    check(zmq_send(socket, body, size, 0));
    check(zmq_recv(socket, body, size, 0));
}

static double trip(void *socket) {
    exchange(socket, MORE);
    double start = now(), count = 0;
    for (; now() < start + seconds; count++) exchange(socket, MORE);
    double mean = (now() - start) / count * 1e9;
    exchange(socket, LAST);
    return mean;
}

int main(int count, char **arguments) {
    if (count != 5 || (size = strtoul(arguments[3], NULL, 10)) < 1 || size > MAX_SIZE) {
        fprintf(stderr, "usage: zeromq rate|trip inproc|tcp SIZE MILLISECONDS, with SIZE from 1 to %d\n", MAX_SIZE);
        return 2;
    }
    int is_rate = !strcmp(arguments[1], "rate"), is_tcp = !strcmp(arguments[2], "tcp"), yes = 1;
    seconds = atof(arguments[4]) / 1000;
    void *context = zmq_ctx_new();
    void *far = open_socket(context, is_rate ? ZMQ_XPUB : ZMQ_PAIR);
    void *near = open_socket(is_tcp ? zmq_ctx_new() : context, is_rate ? ZMQ_SUB : ZMQ_PAIR);
    if (is_rate) check(zmq_setsockopt(far, ZMQ_XPUB_NODROP, &yes, sizeof yes));

    char address[256];
    size_t length = sizeof address;
    check(zmq_bind(far, is_tcp ? "tcp://127.0.0.1:*" : "inproc://bench"));
    check(zmq_getsockopt(far, ZMQ_LAST_ENDPOINT, address, &length));
    check(zmq_connect(near, address));

    pthread_t thread;
    if (pthread_create(&thread, NULL, is_rate ? publish : echo, far)) return 1;
    printf("%.0f\n", is_rate ? rate(near) : trip(near));
    return pthread_join(thread, NULL) != 0;
}
