// A stand-in for libnvidia-ml.so.1, whose GPU has no power sensor.
extern "C" {

int nvmlInitWithFlags(unsigned) { return 0; }

int nvmlDeviceGetHandleByUUID(const char*, void**) { return 0; }

int nvmlDeviceGetPowerUsage(void*, unsigned*) { return 3; }

int nvmlDeviceGetClockInfo(void*, int clock, unsigned* megahertz) { return *megahertz = 1000 * clock, 0; }

int nvmlDeviceGetTemperature(void*, int, unsigned* degrees) { return *degrees = 55, 0; }

int nvmlDeviceGetMemoryInfo(void*, unsigned long long total_free_used[3]) { return total_free_used[2] = 1ull << 33, 0; }

}  // extern "C"
