# Needs MPI, a recent CUDA toolkit and, for `make run`, a broker with a real GPU.

CUDA_HOME ?= /usr/local/cuda
MPICC ?= mpicc
MPIRUN ?= mpirun
RANKS ?= 4
GPUS ?= 1

dgemm: dgemm.c
	$(MPICC) -O2 -Wall -isystem $(CUDA_HOME)/include $< -o $@ \
	    -L$(CUDA_HOME)/lib64 -Wl,-rpath,$(CUDA_HOME)/lib64 -lcublas -lcudart

# In exclusive-process mode the ranks cannot share a GPU without MPS, so the first run may fail.
run: dgemm
	-CRAY_CUDA_MPS=0 agarun --hold --gpus $(GPUS) $(MPIRUN) -n $(RANKS) ./dgemm
	agarun --mps --gpus $(GPUS) $(MPIRUN) -n $(RANKS) ./dgemm

clean:
	rm -f dgemm

.PHONY: run clean
