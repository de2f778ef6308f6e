/*
 * Inside the shell back end. A task is a request on its way: the routine of its operation asks the
 * container's sh one question after another (see serve.sh) until it can fill in the reply.
 */
#pragma once

#include "provider/base/clock.h"
#include "provider/transport/shell/answer.h"

/* What the host remembers of one connection. Each member belongs to the file that defines it. */
struct ledger {
    const char *secret;
    struct open_file *files;
    struct listing *listings;
    uint64_t last_listing;
    struct user_shell *shells;
};

struct task {
    uint64_t id;
    struct request request;
    struct ledger *ledger;

    /* For routines. */
    unsigned step;   /* theirs to count */
    msec_t started;  /* when the first question was asked, by clock_steady() */
    uint64_t errand; /* the holder of an errand (errands.sh) to poll, or to abort on `abandoned` */
    int abandoned;   /* a negative errno with which to end, once that is done */
    struct reply reply;
    struct buf scratch; /* for `reply.data` or the question's data to point into */

    /* For backend.c. */
    struct buf frame; /* what `request` points into */
    msec_t due;
    struct task *prev, *next;
};

struct question {
    struct buf commands; /* one line of sh */
    struct bytes data;   /* their standard input */
};

enum {
    TASK_GOES_ON = 1,
};

struct routine {
    /* Returns 0 or a negative errno. If it asks nothing, `task->reply` is the reply. */
    int (*ask)(struct task *task, struct question *question);

    /*
     * Called if the commands succeeded; may be NULL. Returns 0 with `task->reply` filled, which may
     * point into the answer; TASK_GOES_ON to ask again; or a negative errno, -EPROTO for nonsense.
     */
    int (*hear)(struct task *task, const struct answer *answer);

    /* Turns a failure into its negative errno. NULL stands for answer_error(). */
    int (*explain)(struct task *task, const struct answer *answer);
};

/* Between them they have a routine for every operation but CANCEL; `ask` is NULL for the rest. */
extern const struct routine file_routines[OP_COUNT];
extern const struct routine process_routines[OP_COUNT];
extern const struct routine conduit_routines[OP_COUNT];

/* Each frees its part of the ledger. */
void files_forget(struct ledger *ledger);
void listings_forget(struct ledger *ledger);
void shells_forget(struct ledger *ledger);

/* A new holder has this pid, so a file's holder that had it was killed. */
void files_disown(struct ledger *ledger, uint64_t pid);

/* ---- Shared by the routines ---- */

/* Appends a space and one word of sh that stands for the bytes, which hold no NUL, on one line. */
void put_word(struct buf *line, struct bytes word);
void put_text(struct buf *line, const char *text);

/* The same for each of a list of strings that are ended by NULs. */
void put_words(struct buf *line, struct bytes list);

/* Appends the command that hands `env` to the program that the request starts. */
void put_setup(struct buf *line, struct bytes env);

/* Appends the command that enters `dir`, and fails with the errno so named if it is not there. */
void put_enter(struct buf *line, enum area area, const char *dir, const char *missing);

/* Each appends the commands that find `request.at`. put_entry() also checks its inode number. */
void put_place(struct buf *line, const struct request *request);
void put_entry(struct buf *line, const struct request *request);

/* The pid of the new holder that the answer gives. Returns 0 or -EPROTO. */
int hear_holder(struct task *task, const struct answer *answer, uint64_t *holder);

/* For an operation that is an errand, and fails if its command does. */
void ask_errand(const struct task *task, struct question *question);
int hear_errand(struct task *task, const struct answer *answer);

int ask_list(struct task *task, struct question *question);
int hear_list(struct task *task, const struct answer *answer);
