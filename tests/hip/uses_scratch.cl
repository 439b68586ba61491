// A kernel that keeps an array in scratch memory. scripts/checks/hip makes sure that its check rejects this.
kernel void uses_scratch(global int* data) {
  volatile int held[64];
  held[data[0]] = 1;
  data[0] = held[data[1]];
}
