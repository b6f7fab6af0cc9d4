@echo off
rem Double-click this. It sets up .venv when needed, then runs Diptych with the given arguments.
setlocal
set "HERE=%~dp0"
set "FITS=import sys; sys.exit(sys.version_info[0] != 3 or sys.version_info[1] not in range(11, 15))"

rem Each candidate has to run: the Microsoft Store's placeholder is also called python.
set PYTHON="%HERE%.venv\Scripts\python.exe"
%PYTHON% -c "%FITS%" >nul 2>nul
if "%errorlevel%"=="0" goto run
set PYTHON=py -3
%PYTHON% -c "%FITS%" >nul 2>nul
if "%errorlevel%"=="0" goto run
set PYTHON=python
%PYTHON% -c "%FITS%" >nul 2>nul
if "%errorlevel%"=="0" goto run

echo No Python 3.11 to 3.14 was found, so a private one is being fetched into .tools. 1>&2
set "UV_UNMANAGED_INSTALL=%HERE%.tools"
set "UV_PYTHON_INSTALL_DIR=%HERE%.tools\python"
if not exist "%HERE%.tools\uv.exe" powershell -NoProfile -ExecutionPolicy Bypass -Command "irm https://astral.sh/uv/install.ps1 | iex" 1>&2
if not exist "%HERE%.tools\uv.exe" goto nopython
set PYTHON="%HERE%.tools\uv.exe" run --no-project --managed-python --python 3.12 python

:run
%PYTHON% "%HERE%bootstrap.py" %*
set STATUS=%errorlevel%
if "%STATUS%"=="0" exit /b 0
rem A double-click passes no arguments, and its window would close before the error could be read.
if not "%~1"=="" exit /b %STATUS%
goto failed

:nopython
set STATUS=1
echo That failed. Install Python from https://www.python.org/downloads/ and try again. 1>&2
echo No usable Python was found, and none could be fetched.>>"%HERE%launch.log"

:failed
echo Diptych could not start. The details are in "%HERE%launch.log". 1>&2
pause 1>&2
exit /b %STATUS%
