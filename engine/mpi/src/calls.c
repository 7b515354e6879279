/* MPI's handles and constants are macros that differ between libraries, so they stay on this side.
   No status is checked: under the default handler, an error ends the job. */

#include <mpi.h>
#include <stdlib.h>

struct message {
    void *bytes;
    int length, rank, is_outgoing;
};

/* The transfers under way. There is one exchange at a time. */
static MPI_Request *requests;
static int request_count;

/* Returns whether threads other than this one may call, in turn. */
int engine_mpi_init(int *rank, int *count) {
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, rank);
    MPI_Comm_size(MPI_COMM_WORLD, count);
    return provided >= MPI_THREAD_SERIALIZED;
}

void engine_mpi_finalize(void) {
    MPI_Finalize();
}

void engine_mpi_abort(void) {
    MPI_Abort(MPI_COMM_WORLD, 1);
}

void engine_mpi_start(const struct message *messages, int count) {
    requests = realloc(requests, (count + 1) * sizeof *requests);
    if (!requests)
        engine_mpi_abort();
    request_count = count;
    for (int index = 0; index < count; index++) {
        struct message it = messages[index];
        if (it.is_outgoing)
            MPI_Isend(it.bytes, it.length, MPI_BYTE, it.rank, 0, MPI_COMM_WORLD, &requests[index]);
        else
            MPI_Irecv(it.bytes, it.length, MPI_BYTE, it.rank, 0, MPI_COMM_WORLD, &requests[index]);
    }
}

/* Moves the transfers on, and returns whether all are complete. */
int engine_mpi_advance(void) {
    int is_complete;
    MPI_Testall(request_count, requests, &is_complete, MPI_STATUSES_IGNORE);
    return is_complete;
}
