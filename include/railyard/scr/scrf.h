! SCR's constants for Fortran, in fixed or free form. Each call of
! scr.h is a subroutine that takes a last argument, IERROR.
      INTEGER SCR_SUCCESS, SCR_MAX_FILENAME
      PARAMETER (SCR_SUCCESS = 0, SCR_MAX_FILENAME = 1024)

      INTEGER SCR_FLAG_NONE, SCR_FLAG_CHECKPOINT, SCR_FLAG_OUTPUT
      PARAMETER (SCR_FLAG_NONE = 0, SCR_FLAG_CHECKPOINT = 1)
      PARAMETER (SCR_FLAG_OUTPUT = 2)
