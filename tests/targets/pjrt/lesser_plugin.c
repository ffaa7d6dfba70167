// The CPU's plugin, with what $LACKS names taken away.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pjrt_c_api.h>
#include <stdlib.h>
#include <string.h>

static const PJRT_Api* real;
static PJRT_Api api;

struct PJRT_Error {
  PJRT_Error_Code code;
  const char* message;
};
static PJRT_Error errors[] = {{PJRT_Error_Code_UNIMPLEMENTED, "this device lacks that"},
                              {PJRT_Error_Code_RESOURCE_EXHAUSTED, "this device is full"}};

static bool isOwn(const PJRT_Error* error) { return error == errors || error == errors + 1; }
static bool lacks(const char* what) { return strcmp(getenv("LACKS"), what) == 0; }

static void destroyError(PJRT_Error_Destroy_Args* args) {
  if (!isOwn(args->error)) real->PJRT_Error_Destroy(args);
}

static void describeError(PJRT_Error_Message_Args* args) {
  if (isOwn(args->error)) {
    args->message = args->error->message;
    args->message_size = strlen(args->message);
  } else {
    real->PJRT_Error_Message(args);
  }
}

static PJRT_Error* classifyError(PJRT_Error_GetCode_Args* args) {
  if (!isOwn(args->error)) return real->PJRT_Error_GetCode(args);
  args->code = args->error->code;
  return NULL;
}

static PJRT_Error* upload(PJRT_Client_BufferFromHostBuffer_Args* args) {
  const bool is_wide = args->type == PJRT_Buffer_Type_F64 || args->type == PJRT_Buffer_Type_S64;
  if (lacks("64 bits") && is_wide) return errors;
  if (lacks("memory") && args->num_dims > 0 && args->dims[0] > 1000) return errors + 1;
  return real->PJRT_Client_BufferFromHostBuffer(args);
}

static bool mentions(const PJRT_Program* program, const char* word) {
  return memmem(program->code, program->code_size, word, strlen(word)) != NULL;
}

static PJRT_Error* compile(PJRT_Client_Compile_Args* args) {
  if (lacks("64 bits") && (mentions(args->program, "xf64") || mentions(args->program, "xi64")))
    return errors;
  if (lacks("donation") && mentions(args->program, "aliasing")) return errors;
  return real->PJRT_Client_Compile(args);
}

static PJRT_Error* refuseToLoad(PJRT_Executable_DeserializeAndLoad_Args* args) {
  (void)args;
  return errors;
}

const PJRT_Api* GetPjrtApi(void) {
  const PJRT_Api* (*entry)(void) = dlsym(dlopen(getenv("REAL_PLUGIN"), RTLD_NOW), "GetPjrtApi");
  real = entry();
  api = *real;
  api.PJRT_Error_Destroy = destroyError;
  api.PJRT_Error_Message = describeError;
  api.PJRT_Error_GetCode = classifyError;
  api.PJRT_Client_BufferFromHostBuffer = upload;
  api.PJRT_Client_Compile = compile;
  if (lacks("age")) api.pjrt_api_version.minor_version = 3;
  if (lacks("serializing")) api.PJRT_Executable_Serialize = NULL;
  if (lacks("loading")) api.PJRT_Executable_DeserializeAndLoad = refuseToLoad;
  return &api;
}
